"""``python -m htl``, which is how ``torchrun -m htl`` starts it."""

from htl.app.main import main

if __name__ == "__main__":
    main()
