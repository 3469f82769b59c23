#!/bin/bash
# R fits a model, and works in forked children and in a cluster that talks over loopback.
exec Rscript - <<'R'
print(round(coef(lm(mpg ~ wt + hp, mtcars)), 4))
saveRDS(iris, "iris.rds")
print(identical(readRDS("iris.rds"), iris))
print(system("echo from a shell", intern = TRUE))

library(parallel)
print(unlist(mclapply(1:4, function(n) n^2, mc.cores = 2)))
cluster <- makeCluster(2)
print(parSapply(cluster, 1:4, function(n) det(diag(n) * 2)))
stopCluster(cluster)
R
