"""Which instruction sets this CPU has."""

cdef extern from *:
    """
    #if defined(__x86_64__) && defined(__GNUC__)
    #define HAS(feature) (__builtin_cpu_supports(feature) != 0)
    #define HAS_AVX2 (HAS("avx2") && HAS("fma") && HAS("popcnt"))
    #define HAS_AVX512 (HAS("avx512f") && HAS("avx512dq") && HAS("avx512vl") && HAS("avx512bw"))
    #elif defined(_M_X64)
    #include <windows.h>
    #define HAS_AVX2 IsProcessorFeaturePresent(PF_AVX2_INSTRUCTIONS_AVAILABLE)
    #define HAS_AVX512 0
    #else
    #define HAS_AVX2 0
    #define HAS_AVX512 0
    #endif
    """
    bint HAS_AVX2
    bint HAS_AVX512


def supported_variants():
    """Return the SIMD variants that can run here, the fastest last."""
    variants = ["baseline"]
    if HAS_AVX2:
        variants.append("avx2")
        if HAS_AVX512:
            variants.append("avx512")
    return variants
