import sys

from forewarn_server.cli.main import main

sys.exit(main())
