caravan_library(formats SOURCES format.cc USES caravan_base)
