import sys

from clquant.rig._command import main

if __name__ == "__main__":
    sys.exit(main())
