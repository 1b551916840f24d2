"""The `hlo2trt` command. To build, it loads neither jaxlib nor TensorRT: a child process does."""

from hlo2trt.commands import application, proving
from hlo2trt_service.cli import building, bundles, daemons, diff, kernels, listing, status

app = application.with_commands(
    "StableHLO in, serialized TensorRT engines out.",
    building.build,
    building.plan,
    kernels.kernels,
    bundles.inspect,
    diff.diff,
    bundles.run,
    proving.verify,
    proving.bench,
    proving.doctor,
    bundles.swap,
    listing.builds,
    status.status,
    daemons.serve,
    daemons.worker,
)


def main() -> None:
    application.run(app)
