"""A tracer task's signal handler reaches its variables without the dynamic loader."""

from elftools.elf.descriptions import describe_reloc_type
from elftools.elf.elffile import ELFFile

from pyprof.native.files import SAMPLER

SURPLUS_BYTES = 512  # What glibc keeps at least for the static storage of libraries that are opened late.


def test_the_samplers_storage_is_static_and_small():
    with open(SAMPLER, "rb") as file:
        library = ELFFile(file)
        assert not library.get_section_by_name(".dynsym").get_symbol_by_name("__tls_get_addr")
        relocations = [
            each for table in library.iter_sections("SHT_RELA") for each in table.iter_relocations()
        ]
        kinds = {describe_reloc_type(each["r_info_type"], library) for each in relocations}
        assert not [kind for kind in kinds if "TLSDESC" in kind or "DTPMOD" in kind]
        [storage] = library.iter_segments("PT_TLS")
        assert storage["p_memsz"] <= SURPLUS_BYTES
