import subprocess
import sys
import textwrap
from pathlib import Path

from _common import job, main, say

TRAIN = """
    import os
    for _ in range(20):
        if "STEPSCOPE_RUN" in os.environ:
            import stepscope
            from stepscope import monitoring

            with stepscope.step(), stepscope.scope("batch"):
                __import__("time").sleep(0.03)
"""
LIBRARIES = [*sys.stdlib_module_names, "google", "packaging", "psutil", "requests", "wrapt"]


def shadow(names, folder="."):
    for name in names:
        Path(folder, f"{name}.py").write_text(f"print('ran {name}.py')\nMINE = True\n")


def python(source, *arguments):
    Path("train.py").write_text("".join(map(textwrap.dedent, source)))
    say(subprocess.run([sys.executable, *arguments]).returncode)


def with_all_shadowed(*arguments):
    loaded = "import sys, importlib.machinery, runpy; print(*sys.modules)"
    at_start = subprocess.check_output([sys.executable, "-I", "-c", loaded], text=True).split()
    # The interpreter itself imports these two, for the statement and for each pickled object.
    shadow(set(LIBRARIES) - {*at_start, "__future__", "copyreg"})
    early, late = "import email, json; print(email.MINE, json.MINE)", "import socket, psutil"
    python([early, TRAIN, f"{late}; print(socket.MINE, psutil.MINE, json.MINE)"], *arguments)


@job(20, protocol="grpc")
def every_library_is_shadowed_beside_the_script():
    with_all_shadowed("train.py")


@job(20, protocol="http/protobuf")
def every_library_is_shadowed_beside_the_module():
    with_all_shadowed("-m", "train")


@job(20)
def the_script_adds_a_folder_of_its_own():
    Path("lib").mkdir()
    shadow(["email", "logging", "statistics"], "lib")
    added = "import sys; sys.path.insert(0, 'lib'); import email; print(email.MINE)"
    python([added, TRAIN, "import logging; print(logging.MINE)"], "train.py")


@job(4)
def pytorch_and_its_spawned_workers():
    shadow(["wrapt"])
    source = """
        import torch

        class Rows(torch.utils.data.Dataset):
            def __len__(self):
                return 4
            def __getitem__(self, index):
                import wrapt
                return torch.ones(2) * wrapt.MINE

        if __name__ == "__main__":
            model = torch.nn.Linear(2, 1)
            optimizer = torch.optim.SGD(model.parameters())
            for row in torch.utils.data.DataLoader(
                Rows(), num_workers=1, multiprocessing_context="spawn"
            ):
                model(row).backward()
                optimizer.step()
    """
    python([source], "train.py")


@job()
def a_framework_is_looked_for_but_not_imported():
    source = """
        import importlib.util, sys
        spec = importlib.util.find_spec("torch")
        print(spec.origin, spec.loader.get_filename(), "torch" in sys.modules)
        print({"email", "logging", "threading", "typing"} & set(sys.modules))
    """
    python([source], "train.py")


if __name__ == "__main__":
    main()
