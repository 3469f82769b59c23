//! `/proc/cpuinfo`, decoded from what the processor says of itself.
//!
//! The host's topology is not known, so each processor is shown as one core of one package.

use alloc::string::String;
use alloc::vec::Vec;

use zerocopy::IntoBytes;

use super::Target;
use crate::abi::Result;
use crate::fs::synthetic::Text;
use crate::pal::machine;
use crate::process::Task;

const EXTENDED: u32 = 0x8000_0000;

const EBX: usize = 1;
const ECX: usize = 2;
const EDX: usize = 3;

/// A leaf, a register, and Linux's name for each of its bits from the lowest up.
const FLAGS: [(u32, usize, &str); 7] = [
    (
        1,
        EDX,
        "fpu vme de pse tsc msr pae mce cx8 apic - sep mtrr pge mca cmov pat pse36 pn clflush - \
         dts acpi mmx fxsr sse sse2 ss ht tm ia64 pbe",
    ),
    (
        EXTENDED + 1,
        EDX,
        "- - - - - - - - - - - syscall - - - - - - - - nx - mmxext - - fxsr_opt \
         pdpe1gb rdtscp - lm",
    ),
    (
        1,
        ECX,
        "pni pclmulqdq dtes64 monitor ds_cpl vmx smx est tm2 ssse3 cid sdbg fma cx16 xtpr pdcm - \
         pcid dca sse4_1 sse4_2 x2apic movbe popcnt tsc_deadline_timer aes xsave - avx f16c \
         rdrand hypervisor",
    ),
    (
        EXTENDED + 1,
        ECX,
        "lahf_lm cmp_legacy svm extapic cr8_legacy abm sse4a misalignsse \
         3dnowprefetch osvw ibs xop skinit wdt - lwp fma4",
    ),
    (
        7,
        EBX,
        "fsgsbase tsc_adjust sgx bmi1 hle avx2 - smep bmi2 erms invpcid rtm cqm - mpx rdt_a \
         avx512f avx512dq rdseed adx smap avx512ifma - clflushopt clwb intel_pt avx512pf avx512er \
         avx512cd sha_ni avx512bw avx512vl",
    ),
    (
        7,
        ECX,
        "- avx512vbmi umip pku ospke waitpkg avx512_vbmi2 - gfni vaes vpclmulqdq avx512_vnni \
         avx512_bitalg tme avx512_vpopcntdq - - - - - - - rdpid",
    ),
    (
        7,
        EDX,
        "- - avx512_4vnniw avx512_4fmaps fsrm - - - avx512_vp2intersect - - - - - serialize \
         - tsxldtrk - - - - - amx_bf16 avx512_fp16 amx_tile amx_int8",
    ),
];

pub fn show(task: &Task, _: Target, text: &mut Text) -> Result {
    let (basic, extended) = (machine().identify(0), machine().identify(EXTENDED));
    // Past its last leaf, a processor may repeat that one.
    let leaf = |leaf| {
        let last = if leaf < EXTENDED { basic[0] } else { extended[0] };
        if leaf <= last { machine().identify(leaf) } else { [0; 4] }
    };

    let vendor = words(&[basic[EBX], basic[EDX], basic[ECX]]);
    let name = words([2, 3, 4].map(|index| leaf(EXTENDED + index)).as_flattened());
    let [signature, sizes, ..] = leaf(1);
    let field = |shift: u32| signature >> shift & 0xf;
    let family = field(8) + if field(8) == 0xf { signature >> 20 & 0xff } else { 0 };
    let model = field(4) + if family >= 6 { field(16) << 4 } else { 0 };
    let (megahertz, line) = (leaf(0x16)[0] & 0xffff, (sizes >> 8 & 0xff) * 8);
    let [physical, linear, ..] = leaf(EXTENDED + 8)[0].to_le_bytes();
    let flags = FLAGS.iter().flat_map(|&(number, register, names)| {
        let bits = leaf(number)[register];
        let set = names.split(' ').enumerate().filter(move |(bit, _)| bits >> bit & 1 != 0);
        set.map(|(_, name)| name).filter(|&name| name != "-")
    });
    let flags = flags.collect::<Vec<_>>().join(" ");

    let processors = &task.kernel.machine.processors;
    for number in processors {
        writeln!(text, "processor\t: {number}\nvendor_id\t: {vendor}");
        writeln!(text, "cpu family\t: {family}\nmodel\t\t: {model}\nmodel name\t: {name}");
        writeln!(text, "stepping\t: {}\ncpu MHz\t\t: {megahertz}.000", field(0));
        writeln!(text, "physical id\t: 0\nsiblings\t: {}", processors.len());
        writeln!(text, "core id\t\t: {number}\ncpu cores\t: {}", processors.len());
        writeln!(text, "cpuid level\t: {}\nflags\t\t: {flags}", basic[0]);
        writeln!(text, "clflush size\t: {line}\ncache_alignment\t: {line}");
        writeln!(text, "address sizes\t: {physical} bits physical, {linear} bits virtual\n");
    }
    Ok(())
}

/// The text that some registers hold.
fn words(registers: &[u32]) -> String {
    String::from_utf8_lossy(registers.as_bytes()).trim_matches([' ', '\0']).into()
}
