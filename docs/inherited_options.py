"""Makes the API reference list, for each dataclass, the options that it inherits."""

import griffe


class InheritedOptions(griffe.Extension):
    """Appends the documented fields of a dataclass's bases to its own Parameters section."""

    def on_class(self, *, cls: griffe.Class, **kwargs: object) -> None:
        """Merge the sections. The nearest class's description of an option stands."""
        bases = [base for base in cls.mro() if "dataclass" in base.labels]
        if not bases or cls.docstring is None:
            return
        options: dict[str, griffe.DocstringParameter] = {}
        for owner in (cls, *bases):
            for section in owner.docstring.parsed if owner.docstring else ():
                if isinstance(section, griffe.DocstringSectionParameters):
                    options |= {p.name: p for p in section.value if p.name not in options}
        if options:
            sections = cls.docstring.parsed
            rest = [s for s in sections[1:] if not isinstance(s, griffe.DocstringSectionParameters)]
            sections[1:] = [griffe.DocstringSectionParameters(list(options.values())), *rest]
