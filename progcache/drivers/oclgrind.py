from progcache.drivers.base import Driver


class Oclgrind(Driver):
    family = "oclgrind"
    variables = ("OCLGRIND_",)
    harmless = ("OCLGRIND_NUM_THREADS", "OCLGRIND_LOG", "OCLGRIND_MAX_ERRORS", "OCLGRIND_QUICK")
    option_variables = ("OCLGRIND_BUILD_OPTIONS",)
    system_dirs = ()
    own_cache_misses_headers = False  # it has none
