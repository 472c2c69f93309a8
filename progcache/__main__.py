import sys

from progcache.cli import main

sys.exit(main())
