import sys

from ._compare.command import main

sys.exit(main())
