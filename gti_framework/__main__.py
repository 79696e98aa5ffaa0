"""`python -m gti_framework` is `gti`."""

from gti_framework.cli import main

if __name__ == "__main__":
    main()
