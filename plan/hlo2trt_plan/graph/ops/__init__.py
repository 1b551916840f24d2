"""The canonical ops. Each class holds what is true of its op everywhere; see `Kind`."""

# ruff: noqa: F403 (so that a new op is one edit)
from hlo2trt_plan.graph.ops.arithmetic import *
from hlo2trt_plan.graph.ops.contraction import *
from hlo2trt_plan.graph.ops.control import *
from hlo2trt_plan.graph.ops.elementwise import *
from hlo2trt_plan.graph.ops.functions import *
from hlo2trt_plan.graph.ops.kind import *
from hlo2trt_plan.graph.ops.layout import *
from hlo2trt_plan.graph.ops.leaves import *
from hlo2trt_plan.graph.ops.logic import *
from hlo2trt_plan.graph.ops.raised import *
from hlo2trt_plan.graph.ops.reduction import *
from hlo2trt_plan.graph.ops.rounding import *
