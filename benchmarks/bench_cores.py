"""How many cores a loader can use: at most the inverse of its serial share."""

import recmill as rm
from benchmarks import bench_gzip, bench_image, bench_shapes, serial_share, workloads
from benchmarks.harness import Figure, benchmark, consume, run_python


def serial_share_of(name, loader, percent):
    """The loaders are those whose results the races check."""
    shares = serial_share.median(lambda: consume(loader))
    detail = f"GIL {shares.gil:.1%} and lock {shares.lock:.1%} of {shares.seconds:.3f} s of CPU"
    return Figure(f"{name}: serial share", 100 * shares.serial, "%", at_most=percent, detail=detail)


def loaders():
    """Each with its name and target."""
    parts = [rm.open(path).shuffle() for path in workloads.table_parts()]
    shards, whole = bench_gzip.table_shards(), workloads.gzipped(workloads.table())
    return [
        ("jpeg", bench_image.cropped(bench_image.photos()), 3),
        ("parse", rm.open(workloads.table()).batch(1024), 15),
        ("mix", rm.mix(parts, workloads.MIX_COUNTS), 15),
        ("augment", bench_image.augmented(), 25),
        ("videos", rm.open(workloads.videos(), bench_shapes.FRAMES).batch(16), None),
        (f"parse_gzip, {len(shards)} files", rm.open(shards).batch(1024), 15),
        ("parse_gzip, one file", rm.open(whole).batch(1024), None),
    ]


@benchmark
def cores():
    # Missing inputs are written elsewhere, so that a first run, too, is without TensorFlow.
    run_python("from benchmarks.bench_cores import loaders; loaders()")
    for each in loaders():
        yield serial_share_of(*each)
