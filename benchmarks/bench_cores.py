"""How many cores a loader can use: at most the inverse of its serial share."""

import recmill as rm
from benchmarks import bench_gzip, bench_image, serial_share, workloads
from benchmarks.harness import Figure, benchmark, consume


def serial_share_of(name, loader, percent=None):
    """The loaders are those whose results the races check."""
    shares = serial_share.median(lambda: consume(loader))
    detail = f"GIL {shares.gil:.1%} and lock {shares.lock:.1%} of {shares.seconds:.3f} s of CPU"
    return Figure(f"{name}: serial share", 100 * shares.serial, "%", at_most=percent, detail=detail)


@benchmark
def cores():
    yield serial_share_of("jpeg", bench_image.cropped(bench_image.photos()), 3)
    yield serial_share_of("parse", rm.open(workloads.table()).batch(1024), 15)
    parts = [rm.open(path).shuffle() for path in workloads.table_parts()]
    yield serial_share_of("mix", rm.mix(parts, workloads.MIX_COUNTS), 15)
    yield serial_share_of("augment", bench_image.augmented(), 25)
    shards = bench_gzip.table_shards()
    yield serial_share_of(f"parse_gzip, {len(shards)} files", rm.open(shards).batch(1024), 15)
    whole = workloads.gzipped(workloads.table())
    yield serial_share_of("parse_gzip, one file", rm.open(whole).batch(1024))
