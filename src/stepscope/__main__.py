import sys

from stepscope._imports import libraries_first

sys.path[:] = libraries_first()  # `python -m` puts the job's folder first

from stepscope._cli import main  # noqa: E402

sys.exit(main())
