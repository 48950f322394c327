from streamhw.frontend import library, registry
from streamhw.frontend.program import library as program_library
from streamhw.frontend.program.tracers import entry_of


def test_programs_have_every_function_that_kernels_have():
    library.load()
    program_library.load()
    missing = [registry.name_of(each) for each in registry.ENTRIES if entry_of(each)[0] is None]
    assert not missing
