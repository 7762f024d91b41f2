"""``python -m slimnet``."""

from slimnet._model.command_line import main

if __name__ == "__main__":
    main()
