import sys

from stepscope._imports import isolated

with isolated():  # `python -m` puts the job's folder on the path
    from stepscope._cli import main

    sys.exit(main())
