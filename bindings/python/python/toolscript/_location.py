"""Where the package's executable is. It is the command, and also each worker."""

import sysconfig
from pathlib import Path

PROGRAM = str(Path(__file__).absolute().with_name("_program" + sysconfig.get_config_var("EXE")))
