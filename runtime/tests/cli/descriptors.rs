//! A sandbox under a low limit on the host's descriptors.

use rustix::process::Resource;

use crate::scene::{ELF_BACKENDS, Ran, Scene};

const LIMIT: u64 = 128;

/// Uses files in the way that its argument names.
const USE_FILES: &str = r#"
    #define _GNU_SOURCE
    #include <assert.h>
    #include <errno.h>
    #include <fcntl.h>
    #include <stdio.h>
    #include <string.h>
    #include <sys/inotify.h>
    #include <sys/mman.h>
    #include <sys/stat.h>
    #include <unistd.h>

    static char *name(const char *pattern, int number) {
        static char text[64];
        sprintf(text, pattern, number);
        return text;
    }

    static int *map(int number) {
        int fd = open(name("/tmp/%d", number), O_RDWR | O_CREAT, 0600);
        assert(ftruncate(fd, 4096) == 0);
        if (number % 2)
            assert(pwrite(fd, "end", 3, 1L << 30) == 3);
        int *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
        assert(page != MAP_FAILED && close(fd) == 0);
        return page;
    }

    static int stored(int number) {
        int fd = open(name("/tmp/%d", number), O_RDONLY), value = -1;
        assert(read(fd, &value, sizeof value) == sizeof value);
        if (number % 2) {
            char tail[9];
            assert(pread(fd, tail, 9, (1L << 30) - 2) == 5 && !memcmp(tail, "\0\0end", 5));
            assert(lseek(fd, 0, SEEK_HOLE) == 4096 && lseek(fd, 4096, SEEK_DATA) == 1L << 30);
        }
        close(fd);
        return value;
    }

    int main(int argc, char **argv) {
        if (!strcmp(argv[1], "map")) {
            int *kept = map(0);
            for (int number = 1; number < 500; number++) {
                int *page = map(number);
                *page = number;
                munmap(page, 4096);
            }
            *kept = 42;
            for (int number = 1; number < 500; number++)
                assert(stored(number) == number);
            assert(stored(0) == 42 && *map(2) == 2);
        }
        if (!strcmp(argv[1], "watch")) {
            int watcher = inotify_init();
            for (int number = 0; number < 500; number++)
                assert(inotify_add_watch(watcher, name("tree/%d", number), IN_MODIFY) > 0);
        }
        if (!strcmp(argv[1], "hold")) {
            int held = 0;
            while (open(name("tree/%d/file", held), O_RDONLY) >= 0)
                held++;
            assert(errno == ENFILE);
            printf("%d\n", held);
        }
    }
"#;

fn tree() -> Scene {
    let scene = Scene::new();
    (0..500).for_each(|number| _ = scene.file(&format!("tree/{number}/file"), ""));
    scene
}

fn run(scene: &Scene, command: &[&str]) -> Ran {
    let arguments = [&["run", "--rw", "."], command].concat();
    Ran::from(&mut scene.limited(Resource::Nofile, LIMIT, &arguments))
}

#[test]
fn names_give_way() {
    let scene = tree();
    scene.file(&format!("tree/{}file", "deep/".repeat(300)), "");
    let script =
        "find tree -type f -size -1 | wc -l; for d in tree/*; do (cd $d); done; rm -r tree";
    run(&scene, &["sh", "-c", script]).prints("501\n");
}

#[test]
fn files_in_memory_give_way_unless_they_are_mapped() {
    run(Scene::new().compile("use", USE_FILES), &["./use", "map"]).prints("");
}

#[test]
fn a_watch_takes_no_descriptor() {
    run(tree().compile("use", USE_FILES), &["./use", "watch"]).prints("");
}

#[test]
fn the_limit_to_raise_is_named() {
    let scene = tree();
    scene.compile("use", USE_FILES);
    for backend in ELF_BACKENDS {
        let ran = run(&scene, &["--backend", backend, "./use", "hold"]).exits(0);
        // The rest are the mounts, the channels and the streams.
        assert!(ran.stdout.trim().parse::<u64>().unwrap() > LIMIT / 2, "{ran:?}");
        assert!(ran.stderr.contains(&format!("its {LIMIT} host descriptors")), "{ran:?}");
        assert_eq!(ran.stderr.matches("ulimit -Hn").count(), 1, "{ran:?}");
    }
}
