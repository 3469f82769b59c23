//! Why each of Gramine's other keys has no counterpart.

pub const UNKNOWN: &str = "Gramine's manifest syntax has no such key";
pub const NO_DEVICES: &str = "a guest has Clathra's own /dev, /proc and /sys, and no host device";

const RETIRED: &str = "current Gramine does not accept this key either";

/// A key stands for all that are under it.
const REASONS: &[(&[&str], &str)] = &[
    (&["loader.entrypoint"], "Clathra is the library OS"),
    (&["loader.log_level", "loader.log_file"], "there is no log; use --trace or --explain"),
    (&["loader.insecure__disable_aslr"], "a manifest cannot control address layout"),
    (&["libos.check_invalid_pointers"], "a bad pointer is always EFAULT"),
    (&["sys.enable_sigterm_injection"], "SIGTERM is always passed on"),
    (&["sys.insecure__allow_eventfd"], "eventfd always works, and stays inside the sandbox"),
    (&["sys.experimental__enable_flock"], "flock always works"),
    (
        &["sys.enable_extra_runtime_domain_names_conf"],
        "the system view has /etc/resolv.conf, and the host name is `clathra`",
    ),
    (
        &["sys.brk.max_size"],
        "the heap grows as it does on Linux; `limits.memory` bounds all memory",
    ),
    (&["sys.fds.limit"], "the guest sets its own limit, with setrlimit"),
    (
        &["sys.disallow_subprocesses"],
        "the guest may fork; `limits.processes` bounds processes and threads together",
    ),
    (&["sys.debug__mock_syscalls"], "no system call is faked or refused by name"),
    (&["sys.allowed_ioctls", "sys.ioctl_structs"], "no ioctl is passed to the host"),
    (&["sgx.max_threads"], "any number of guest threads share the enclave's threads"),
    (&["sgx.edmm_enable", "sgx.preheat_enclave"], "an enclave gets all its pages when it is built"),
    (
        &["sgx.use_exinfo", "sgx.insecure__allow_memfaults_without_exinfo"],
        "the reporting of faults cannot be set",
    ),
    (&["sgx.insecure__rpc_thread_num"], "Clathra chooses when a call exits the enclave"),
    (&["sgx.cpu_features"], "an enclave's processor features cannot be chosen"),
    (&["sgx.seal_key"], "the masks of sealing keys are fixed"),
    (&["sgx.file_check_policy"], "the mounts alone say what a guest may open"),
    (&["sgx.remote_attestation"], "every enclave has /dev/attestation, for DCAP"),
    (&["sgx.enable_stats"], "use --stats FILE"),
    (&["sgx.profile", "sgx.vtune_profile"], "there is no profiler for enclaves"),
    (&["fs.mount"], "use the array `fs.mounts`, as current Gramine requires"),
    (
        &[
            "loader.argv0_override",
            "loader.pal_internal_mem_size",
            "loader.preload",
            "sgx.nonpie_binary",
            "sgx.protected_files",
            "sgx.ra_client_linkable",
            "sgx.ra_client_spid",
            "sgx.thread_num",
        ],
        RETIRED,
    ),
];

pub fn of(key: &str) -> Option<&'static str> {
    REASONS.iter().find(|(keys, _)| keys.contains(&key)).map(|&(_, reason)| reason)
}
