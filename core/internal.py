"""What the app and the CLI need beyond the public API. Any release may change it."""

from .data.media.processor import PROCESSOR_FILES as PROCESSOR_FILES
from .data.spec import Preprocessing as Preprocessing
from .evaluate.compare import CPU_LATENCY as CPU_LATENCY
from .metrics.figures import OutputError as OutputError
from .perf.results import Deviation as Deviation
from .perf.results import KernelTime as KernelTime
from .perf.results import Latency as Latency
from .perf.results import ModelProfile as ModelProfile
from .perf.results import Profile as Profile
from .perf.results import Timing as Timing
from .search.results import FrontierPoint as FrontierPoint
from .search.results import Suspect as Suspect
from .system.hub import asking as asking
from .system.launch import LaunchOptions as LaunchOptions
from .system.launch import is_loopback as is_loopback
from .system.paths import as_path as as_path
from .system.paths import stamp as stamp
from .system.process import quoted as quoted
from .targets import TARGET_LABELS as TARGET_LABELS
from .targets.lowtype import LOW_TYPES as LOW_TYPES
from .targets.lowtype import is_low as is_low
from .targets.op_table import COLOURS as COLOURS
from .targets.op_table import Colour as Colour
