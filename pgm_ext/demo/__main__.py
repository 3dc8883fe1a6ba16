"""Run the demo."""

from pgm_ext.demo import main

if __name__ == "__main__":
    main()
