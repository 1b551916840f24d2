"""The canonical ops. Each class holds what is true of its op everywhere; see `Kind`."""

# ruff: noqa: F403 (so that a new op is one edit)
from plan.graph.ops.arithmetic import *
from plan.graph.ops.contraction import *
from plan.graph.ops.control import *
from plan.graph.ops.elementwise import *
from plan.graph.ops.functions import *
from plan.graph.ops.kind import *
from plan.graph.ops.layout import *
from plan.graph.ops.leaves import *
from plan.graph.ops.logic import *
from plan.graph.ops.raised import *
from plan.graph.ops.reduction import *
from plan.graph.ops.rounding import *
