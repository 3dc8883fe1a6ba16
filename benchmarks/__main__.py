"""Run the benchmarks on one core, and print the tables that docs/benchmarks/ holds.

A topic is a module in benchmarks/topics whose `run()` yields tables. It asserts that the answers
agree before it compares times.
"""

import argparse
import importlib
import os
import sys

from benchmarks.harness import ROOT, MissingData, processor

PAGES = ROOT / "docs" / "benchmarks"
TOPICS = sorted(path.stem for path in (ROOT / "benchmarks" / "topics").glob("[!_]*.py"))


def use_one_core():
    """Limit the numerical libraries, which read these settings on import, to one thread."""
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ[name] = "1"
    os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1"


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("topics", nargs="*", help=f"any of: {', '.join(TOPICS)} (default: all)")
    parser.add_argument("--write", action="store_true", help="update each topic's page")
    options = parser.parse_args()
    for topic in set(options.topics) - set(TOPICS):
        parser.error(f"there is no topic {topic!r}")

    use_one_core()
    importlib.import_module("pgmpy").config.set_show_progress(False)
    for topic in options.topics or TOPICS:
        try:
            tables = list(importlib.import_module(f"benchmarks.topics.{topic}").run())
        except MissingData as reason:
            print(f"Skipped {topic}: {reason}.", file=sys.stderr)
            continue
        text = "\n".join(table.markdown() for table in tables)
        text += f"\nCommand: `python -m benchmarks {topic}`. Processor: {processor()}.\n"
        print(text, flush=True)
        if options.write:
            page = f"# Benchmark: `{topic}`\n\n{text}"
            (PAGES / f"{topic}.md").write_text(page, encoding="utf-8")


if __name__ == "__main__":
    main()
