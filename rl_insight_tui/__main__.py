import sys

from rl_insight_tui.cli.main import main

sys.exit(main())
