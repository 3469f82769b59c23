#!/bin/bash
# Commits, merges, packs and clones. With fixed dates, the hashes vouch for everything.
set -euo pipefail
export GIT_AUTHOR_DATE='2020-01-01 00:00 +0000' GIT_COMMITTER_DATE='2020-01-01 00:00 +0000'
export GIT_CONFIG_NOSYSTEM=1
git config --global user.name test
git config --global user.email test@example.com

git init -q -b main origin
cd origin
for number in $(seq 20); do
    mkdir -p "part$((number % 3))"
    seq "$((number * 100))" >"part$((number % 3))/file$number"
    git add .
    git commit -qm "Add file $number"
done
git switch -qc topic HEAD~5
ln -s part1/file1 link
chmod +x part1/file1
git mv part2/file2 moved
git add .
git commit -qm "Change modes and names"
git switch -q main
git merge -q --no-edit topic
echo changed >>moved
git status --short
git stash -q
git gc -q --aggressive
git fsck --strict

cd ..
git clone -q "file://$PWD/origin" clone
cd clone
printf '#!/bin/sh\necho hook ran\n' >.git/hooks/pre-commit
chmod +x .git/hooks/pre-commit
git rm -qr part0
git commit -qm "Remove a part"
git push -q origin main:pushed
git -C ../origin log --graph --format='%H %s' -n 5 pushed
git grep -c '^1999$'
git archive HEAD | sha256sum
