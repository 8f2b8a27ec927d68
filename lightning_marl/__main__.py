import sys

from lightning_marl.cli import main

sys.exit(main())
