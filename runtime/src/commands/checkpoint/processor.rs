//! Detects the processor features that a guest may be using.

use std::arch::x86_64::__cpuid_count;

macro_rules! detected {
    ($($name:tt)*) => { [$(($name, is_x86_feature_detected!($name))),*] };
}

/// By the names that compilers give them.
pub fn features() -> Vec<String> {
    let known = detected!(
        "sse3" "ssse3" "sse4.1" "sse4.2" "popcnt" "cmpxchg16b" "movbe" "lzcnt" "bmi1" "bmi2" "adx"
        "aes" "pclmulqdq" "sha" "gfni" "vaes" "vpclmulqdq" "rdrand" "rdseed" "rtm"
        "xsave" "xsavec" "f16c" "fma" "avx" "avx2" "avxvnni" "avxifma"
        "avx512f" "avx512cd" "avx512bw" "avx512dq" "avx512vl" "avx512ifma" "avx512vbmi" "avx512vbmi2"
        "avx512vnni" "avx512bitalg" "avx512vpopcntdq" "avx512bf16" "avx512fp16"
    );
    let has_rdtscp = __cpuid_count(0x8000_0001, 0).edx >> 27 & 1 == 1;
    let all = known.into_iter().chain([("rdtscp", has_rdtscp)]);
    all.filter(|feature| feature.1).map(|feature| feature.0.into()).collect()
}
