//! Who a container's processes are, and what they may do.

use std::fs;
use std::net::TcpListener;

use serde_json::{Value, json};

use super::{Bundle, IDLE};

#[test]
fn the_first_process_is_as_the_configuration_says() {
    let script = "echo $(id -u) $(id -G) $(umask) $(ulimit -n) $(uname -n) $HOME; \
                  grep -E 'CapEff|CapBnd|NoNewPrivs' /proc/self/status";
    let kill = json!(["CAP_KILL"]);
    let capabilities = json!({"bounding": ["CAP_KILL", "CAP_CHOWN"], "permitted": kill,
        "inheritable": kill, "ambient": kill});
    Bundle::new(script)
        .with("process.user", json!({"uid": 7, "gid": 7, "additionalGids": [20], "umask": 0o27}))
        .with("process.rlimits", json!([{"type": "RLIMIT_NOFILE", "soft": 99, "hard": 100}]))
        .with("process.capabilities", capabilities)
        .with("process.noNewPrivileges", json!(true))
        .with("hostname", json!("pod"))
        .run()
        .prints(
            "7 7 20 0027 99 pod /home/ann\nCapEff:\t0000000000000020\nCapBnd:\t0000000000000021\n\
             NoNewPrivs:\t1\n",
        );
}

/// Whoever the caller is, no process of a container without capabilities has any over the host.
#[test]
fn the_host_gives_a_container_no_more_than_its_configuration() {
    let bundle = Bundle::new(IDLE).with("process.user", json!({"uid": 7, "gid": 7}));
    let pids: Vec<u32> =
        serde_json::from_str(&bundle.start().oci("ps -f json ID").output()).unwrap();
    for status in
        pids.iter().filter_map(|pid| fs::read_to_string(format!("/proc/{pid}/status")).ok())
    {
        assert!(status.contains("CapPrm:\t0000000000000000\n"), "{status}");
    }
}

fn with_profile(script: &str, rules: Value) -> Bundle {
    let profile = json!({"defaultAction": "SCMP_ACT_ALLOW", "syscalls": rules});
    Bundle::new(script).with("linux.seccomp", profile)
}

#[test]
fn a_seccomp_profile_binds_the_first_process_and_later_ones() {
    let rules = json!([{"names": ["uname", "s390_runtime_instr"], "action": "SCMP_ACT_KILL"}]);
    with_profile("exec uname", rules.clone()).run().exits(128 + 31);
    with_profile(IDLE, rules).start().exec(&[], "exec uname").exits(128 + 31);
}

#[test]
fn a_seccomp_rule_compares_whole_arguments() {
    let allowed = |op: &str, value: u64, value_two: u64| {
        let test = json!({"index": 1, "op": format!("SCMP_CMP_{op}"), "value": value, "valueTwo": value_two});
        let rules = json!([{"names": ["ftruncate"], "action": "SCMP_ACT_ERRNO", "args": [test]}]);
        let script = "for n in 5 4294967299 4294967300 4294967301 8589934592; do \
                      truncate -s $n /sparse 2>&- && printf y || printf n; done";
        with_profile(script, rules).run().output()
    };
    let middle = (1 << 32) + 4;
    let answers = ["EQ", "NE", "LT", "GE", "GT"].map(|op| allowed(op, middle, 0));
    assert_eq!(answers, ["yynyy", "nnynn", "nnyyy", "yynnn", "yyynn"]);
    assert_eq!(allowed("MASKED_EQ", 7, 5), "nyyny");
}

#[test]
fn a_profile_that_the_host_would_not_keep_to_needs_the_annotation() {
    let rules =
        json!([{"names": ["mkdir", "mkdirat"], "action": "SCMP_ACT_ERRNO", "errnoRet": 28}]);
    let bundle = with_profile("mkdir /tmp/x", rules);
    bundle.run().refuses(125, &["linux.seccomp forbids mkdirat", "clathra.seccomp=emulated"]);
    let bundle = bundle.with("annotations", json!({"clathra.seccomp": "emulated"}));
    assert!(bundle.run().exits(1).stderr.contains("No space left"));
}

#[test]
fn only_a_container_with_no_network_namespace_reaches_the_callers() {
    const CLIENT: &str = "#include <arpa/inet.h>
        #include <stdlib.h>
        int main(int argc, char **argv) {
            struct sockaddr_in peer = {AF_INET, htons(atoi(argv[1])), {htonl(INADDR_LOOPBACK)}};
            return connect(socket(AF_INET, SOCK_STREAM, 0), (void *)&peer, sizeof peer) != 0;
        }";
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let bundle = Bundle::new(&format!("/client {}", listener.local_addr().unwrap().port()));
    bundle.scene.compile("rootfs/client", CLIENT);
    bundle.run().exits(1);
    bundle.with("linux.namespaces", json!([])).run().prints("");
}
