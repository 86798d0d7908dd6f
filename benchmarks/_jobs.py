"""What the runners of the folders of jobs share."""

import ast


def selected(folder, words):
    jobs = sorted(folder.glob("[!_]*.py"))
    jobs = [job for job in jobs if not words or any(word in job.stem for word in words)]
    if not jobs:
        raise SystemExit(f"No job matches {' '.join(words)}")
    return jobs


def declared(job, name):
    """A constant of the job's, read without running it."""
    for statement in ast.parse(job.read_text()).body:
        if isinstance(statement, ast.Assign) and ast.unparse(statement.targets[0]) == name:
            return ast.literal_eval(statement.value)
    raise SystemExit(f"{job} has no {name}")
