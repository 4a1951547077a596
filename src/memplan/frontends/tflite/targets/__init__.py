"""Private: the builds of TFLite Micro that memplan knows, and the targets that users name."""

from memplan.frontends.tflite.targets._build import POINTER, Build, Needs
from memplan.frontends.tflite.targets._reference import ELEMENTWISE, ETHOS_U, VIEWS
from memplan.frontends.tflite.targets._targets import ANY, TARGETS, WITH_ARDUINO_LIBRARY, Target, target_named
