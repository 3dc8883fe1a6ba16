from pgm_ext._kernels.tables_rows import BLOCK_ROWS as BLOCK_ROWS
from pgm_ext._kernels.tables_rows import Passes as Passes
