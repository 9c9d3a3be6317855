caravan_library(calibration SOURCES calibration.cc USES caravan_model)
caravan_library(probe SOURCES probe.cc USES caravan_base PRIVATE_USES caravan_stage)
