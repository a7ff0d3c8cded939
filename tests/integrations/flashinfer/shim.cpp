// A library that asks for kernels as FlashInfer's own do, through its real header.
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include <flashinfer/cubin_loader.h>

// The kernel's bytes stay valid until this thread asks again.
extern "C" const char* ask(const char* name, const char* sha256, int* size) {
  thread_local std::string cubin;
  cubin = getCubin(name, sha256);
  *size = cubin.size();
  return cubin.data();
}

// Ask on threads that Python has never seen, one for each name. Counts the right answers.
extern "C" int ask_on_native_threads(int count, const char** names, const char** hashes,
                                     const char** expected, int size) {
  std::vector<std::string> cubins(count);
  std::vector<std::thread> threads;
  for (int i = 0; i < count; i++) {
    threads.emplace_back([&, i] { cubins[i] = getCubin(names[i], hashes[i]); });
  }
  int right = 0;
  for (int i = 0; i < count; i++) {
    threads[i].join();
    right += cubins[i] == std::string(expected[i], size);
  }
  return right;
}

extern "C" void* current_callback() { return reinterpret_cast<void*>(callbackGetCubin); }
