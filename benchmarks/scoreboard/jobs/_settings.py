"""`--set '{"num_workers": 4}'` stands for an edit of those values in a job's own code."""

import argparse
import json


def settings(**defaults):
    """Call it once, with all that the job applies: any other setting ends the job."""
    parser = argparse.ArgumentParser()
    parser.add_argument("--set", type=json.loads, default={}, metavar="JSON")
    given = parser.parse_args().set
    if unknown := given.keys() - defaults.keys():
        parser.error(f"this job does not apply {', '.join(sorted(unknown))}")
    if given:
        print(f"settings: {json.dumps(given)}")
    return defaults | given
