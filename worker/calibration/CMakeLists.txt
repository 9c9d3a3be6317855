caravan_library(calibration SOURCES calibration.cc USES caravan_model)
