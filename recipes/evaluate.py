"""`fovtransforms evaluate`, as a script for torchrun."""

from fovtransforms.cli.evaluate import main

if __name__ == "__main__":
    main()
