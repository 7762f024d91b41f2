"""``python -m slimnet``."""

from slimnet._cli import main

if __name__ == "__main__":
    main()
