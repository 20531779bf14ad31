"""`python -m wavesearch`: the same as the command."""

from wavesearch.cli import main

if __name__ == "__main__":
    main()
