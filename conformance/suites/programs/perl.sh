#!/bin/bash
# Modules in C, files, locks, children and signals.
set -eu

perl - <<'END'
use strict;
use warnings;
use Digest::SHA qw(sha1_hex);
use Fcntl qw(:flock);
use File::Find;
use File::Path qw(make_path remove_tree);
use IPC::Open2;
use POSIX qw(strftime);
use Time::HiRes qw(ualarm);
$| = 1;

make_path("top/$_") for qw(a a/b c);
for my $worker (1 .. 4) {
    next if fork;
    open my $log, '>>', 'top/log' or die $!;
    flock $log, LOCK_EX or die $!;
    print $log "$worker:$_\n" for 1 .. 500;
    close $log or die $!;
    exit $worker;
}
my $sum = 0;
$sum += $? >> 8 while wait > 0;
open my $log, '<', 'top/log' or die $!;
print "statuses $sum, log ", sha1_hex(sort <$log>), "\n";
find({wanted => sub { print "$File::Find::name\n" }, preprocess => sub { sort @_ }}, 'top');
print remove_tree('top'), " removed\n";

my $pid = open2(my $from, my $to, 'tr', 'a-z', 'A-Z');
print $to "both ways\n";
close $to;
print <$from>;
waitpid $pid, 0;
print `echo backticks`;
print system('sh', '-c', 'kill -TERM $$') & 127, "\n";

$SIG{ALRM} = sub { die "alarm\n" };
eval { ualarm 20_000; sleep 100 };
print $@;
open my $missing, '<', 'missing' or print "$!\n";
print strftime("%F\n", gmtime 1e9);
END
