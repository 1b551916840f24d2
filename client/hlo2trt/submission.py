"""A caller's files and options, as the uploads and the request that names them by digest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from hlo2trt.builds import BuildRequest, CalibrationFile, NamedModule
from hlo2trt.calibration import Calibration, calibration_sets
from hlo2trt.errors import InvalidOptionsError, InvalidRequestError, from_validation
from hlo2trt.files import Content, Modules, Sample, Upload
from hlo2trt.options import Options
from hlo2trt.weights.files import WeightFiles, with_shards

AnyOptions = Options | Mapping[str, Any] | None


@dataclass(frozen=True)
class Submission:
    body: dict[str, Any]
    uploads: list[Upload]

    @property
    def unnamed_body(self) -> dict[str, Any]:
        """For a dry run, which shows no names, and for a service too old to take them."""
        return {field: value for field, value in self.body.items() if field != "file_names"}

    @classmethod
    def of(
        cls,
        module: Modules,
        options: AnyOptions,
        weights: WeightFiles | None = None,
        samples: Sequence[Sample] = (),
        name: str | None = None,
        calibration: Calibration | None = None,
        scales: Content | None = None,
        **fields: Any,
    ) -> "Submission":
        try:
            options = Options.model_validate(options or {})
        except ValidationError as error:
            raise from_validation(InvalidOptionsError, error.errors()) from None
        if not (modules := Upload.of_modules(module)):
            raise InvalidRequestError("There is no module to build.")
        (main, *others), examples = modules, [Upload.of_sample(each) for each in samples]
        parameters = [*map(Upload.of, with_shards(weights))]
        sets = calibration_sets(() if calibration is None else calibration)
        inputs = [Upload.of_sample(each, f"calibration-{k}.npz") for k, each in enumerate(sets)]
        saved = [] if scales is None else [Upload.of(scales)]
        on_disk = [x for x in (*parameters, *examples, *saved) if isinstance(x.content, Path)]
        try:
            request = BuildRequest(
                module=main.sha256,
                more_modules=[NamedModule(name=x.name, sha256=x.sha256) for x in others],
                weights=parameters[0].sha256 if parameters else None,
                more_weights=[each.sha256 for each in parameters[1:]],
                samples=[example.sha256 for example in examples],
                calibration=[CalibrationFile(name=x.name, sha256=x.sha256) for x in inputs],
                scales=saved[0].sha256 if saved else None,
                file_names={each.sha256: each.name for each in on_disk},
                options=options,
                name=name or main.name,
                **fields,
            )
        except ValidationError as error:
            raise from_validation(InvalidRequestError, error.errors()) from None
        # Without its defaults, a newer client's request suits an older service.
        body = request.model_dump(mode="json", exclude_defaults=True)
        return cls(body, [*modules, *parameters, *examples, *inputs, *saved])
