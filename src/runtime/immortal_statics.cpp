// A program's statics may call the library from their destructors, by when any of its own that were
// made later would be gone. So none is ever destroyed, LLVM's included: the linker sends each
// request to register a destructor here.

// NOLINTNEXTLINE(bugprone-reserved-identifier): the linker chooses the name.
extern "C" int __wrap___cxa_atexit(void (* /*destructor*/)(void*), void* /*object*/,
                                   void* /*library*/) {
  return 0;
}
