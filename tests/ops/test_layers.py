"""The linter's check of the layers, on small trees."""
import subprocess
import sys

import pytest

from support.keyweir import ROOT

SOUND = {"protocol/buf.h": "struct kw_buf {\n};\n",
         "proxy/features/limits/stage.c": '#include "protocol/buf.h"\n'
                                          '#include "proxy/features/limits/state.h"\n'}


@pytest.mark.parametrize("path, text, complaint", [
    ("cli/top.c", '#include "proxy/features/limits/state.h"\nstruct kw_buf;\n', ""),
    ("proxy/conn/client.h", '#include "proxy/pipeline/request.h"\n', "not in its layer or below"),
    ("proxy/features/stats/a.c", '#include "proxy/features/limits/state.h"\n', "another feature's"),
    ("proxy/jobs/job.c", "struct kw_buf {\n};\n", "also defined in protocol/buf.h"),
    ("proxy/misc/a.c", "", "in no layer"),
])
def test_layers(tmp_path, path, text, complaint):
    for name, content in {**SOUND, path: text}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    done = subprocess.run([sys.executable, ROOT / "scripts/check_layers.py", tmp_path],
                          capture_output=True, text=True)
    assert done.returncode == len(done.stdout.splitlines()) == bool(complaint)
    assert complaint in done.stdout
