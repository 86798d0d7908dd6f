"""`%load_ext stepscope` and `%%stepscope`, in a real IPython shell."""

import json

from support import jobs

NOTEBOOK = r"""
import json
from IPython.core.interactiveshell import InteractiveShell

shell, shown = InteractiveShell.instance(), []
shell.display_formatter.formatters["text/plain"].for_type_by_name(
    "stepscope._reports.notebook", "Report", lambda report, *_: shown.append(report.to_dict())
)
cells = [
    "%load_ext stepscope",
    '''
import time, torch
model = torch.nn.Linear(4, 4)
optimizer = torch.optim.SGD(model.parameters(), 0.001)
def train(steps, pause=0):
    collate = lambda rows: time.sleep(pause) or torch.stack(rows)
    for batch in torch.utils.data.DataLoader(torch.ones(steps, 4), collate_fn=collate):
        model(batch).sum().backward()
        optimizer.step()
    return steps
train(11)
    ''',
    "%%stepscope\nresult = train(20, 0.05)\nresult + 1",
    *["%%stepscope\ntrain(12)"] * 35,
    "%%stepscope\nwith torch.no_grad():\n    for x in torch.ones(14, 4): model(x)",
    "%%stepscope\ntrain(13)\n1 / 0",
    "%%stepscope\n7;",
]
results = [shell.run_cell(cell.replace("\\\\n", "\n")) for cell in cells]
errors = [type(result.error_in_exec).__name__ for result in results if not result.success]
values = [results[2].result, results[-1].result]
print("\n" + json.dumps([shown, values, shell.user_ns["result"], errors]))
"""


def test_a_notebook_cell_gets_a_verdict_on_itself_alone(tmp_path):
    done = jobs.run([*jobs.PLAIN, jobs.write_script(tmp_path, NOTEBOOK)], tmp_path, IPYTHONDIR=".")
    (slow, *later), value, variable, errors = json.loads(done.stdout.splitlines()[-1])
    assert (value, variable, errors) == ([21, None], 20, ["ZeroDivisionError"])
    assert (slow["steps"], slow["findings"][0]["id"]) == (20, "input_bound")
    assert [cell["steps"] for cell in later] == [12] * 35 + [14, 13, 0]
    assert [cell["inference"] for cell in later[-3:]] == [True, False, False]
    assert not any(cell["wall"] or cell["phases"].get("data", 0) > 0.9 for cell in later)
