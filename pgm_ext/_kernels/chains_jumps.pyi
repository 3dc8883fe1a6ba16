from pgm_ext._utils.types import FloatArray, IntArray

def best_path(
    candidates: FloatArray,
    jumps: FloatArray,
    narrow: FloatArray,
    wide: FloatArray,
    log_odds: FloatArray,
    move: float,
) -> tuple[int, IntArray]: ...
