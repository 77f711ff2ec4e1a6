"""A tracer task's signal handler reaches its variables without the dynamic loader."""

from elftools.elf.elffile import ELFFile

from pyprof.native.files import SAMPLER

SURPLUS_BYTES = 512  # What glibc keeps at least for the static storage of libraries that are opened late.


def test_the_samplers_storage_is_static_and_small():
    with open(SAMPLER, "rb") as file:
        library = ELFFile(file)
        assert not library.get_section_by_name(".dynsym").get_symbol_by_name("__tls_get_addr")
        [storage] = library.iter_segments("PT_TLS")
        assert storage["p_memsz"] <= SURPLUS_BYTES
