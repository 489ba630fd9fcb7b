// Modules. The real cubin gives each kernel's name and limits; the source after it gives the code.
#include <dlfcn.h>

#include "cubin.h"
#include "driver.h"

using namespace standin;

constexpr size_t default_shared_bytes = 48 << 10, reserved_shared_bytes = 1 << 10;

static std::map<std::string, const Elf64_Shdr*> sections_of(const char* image) {
  auto& header = *reinterpret_cast<const Elf64_Ehdr*>(image);
  auto* table = reinterpret_cast<const Elf64_Shdr*>(image + header.e_shoff);
  std::map<std::string, const Elf64_Shdr*> sections;
  for (int index = 0; index < header.e_shnum; index++) {
    sections[image + table[header.e_shstrndx].sh_offset + table[index].sh_name] = &table[index];
  }
  return sections;
}

// Finds __launch_bounds__ among a kernel's attributes, which are a format, a kind, 16 bits and perhaps a payload.
static unsigned max_threads(const char* attributes, size_t size) {
  constexpr int with_payload = 4, launch_bounds = 5;
  for (const char* at = attributes; at < attributes + size;) {
    if (at[0] == with_payload && at[1] == launch_bounds) return *reinterpret_cast<const uint32_t*>(at + 4);
    at += 4 + (at[0] == with_payload ? *reinterpret_cast<const uint16_t*>(at + 2) : 0);
  }
  return 1024;
}

static std::vector<Function> kernels_of(const char* image) {
  const std::string prefix = ".nv.constant0.";  // Only kernels have a bank of arguments.
  auto sections = sections_of(image);
  std::vector<Function> kernels;
  for (auto& [section, _] : sections) {
    if (!section.starts_with(prefix) || section.starts_with(prefix + "_Z")) continue;
    Function kernel{current_context(), section.substr(prefix.size())};
    auto* attributes = sections.at(".nv.info." + kernel.name);
    kernel.max_threads = max_threads(image + attributes->sh_offset, attributes->sh_size);
    if (auto shared = sections.find(".nv.shared." + kernel.name); shared != sections.end()) {
      kernel.static_shared = std::max(shared->second->sh_size, reserved_shared_bytes) - reserved_shared_bytes;
    }
    kernel.max_dynamic_shared = default_shared_bytes - kernel.static_shared;
    kernels.push_back(kernel);
  }
  return kernels;
}

CUresult cuModuleLoadData(CUmodule* handle, const void* data) {
  return call(__func__, in_context, [&] {
    auto* image = static_cast<const char*>(data);
    if (strncmp(image, ELFMAG, SELFMAG)) return CUDA_ERROR_INVALID_IMAGE;
    const char* source = image + cubin_size(image);
    if (strncmp(source, source_marker.data(), source_marker.size())) {
      return complain(CUDA_ERROR_INVALID_IMAGE, "the cubin did not come from the stand-in NVRTC");
    }
    std::vector<Function> kernels = kernels_of(image);
    std::vector<std::string> names;
    for (Function& kernel : kernels) names.push_back(kernel.name);
    void* library = load_for_host(source, names);
    if (!library) return CUDA_ERROR_INVALID_IMAGE;
    Module module{current_context()};
    for (Function& kernel : kernels) {
      kernel.entry = static_cast<const Entry*>(dlsym(library, ("standin_entry_" + kernel.name).c_str()));
      state.functions.add(&module.functions.emplace_back(), kernel);
    }
    return state.modules.add(handle, module);
  });
}

CUresult cuModuleUnload(CUmodule handle) {
  return call(__func__, in_context | unsafe | releases, [&] {
    auto module = state.modules.find(handle);
    if (!module) return CUDA_ERROR_INVALID_HANDLE;
    drain_context(module->context);
    for (uintptr_t function : module->functions) {
      state.functions.live[function]->entry = nullptr;  // Graphs may still hold it.
      state.functions.live.erase(function);
    }
    return state.modules.remove(handle);
  });
}

CUresult cuModuleGetFunction(CUfunction* found, CUmodule handle, const char* name) {
  return call(__func__, in_context, [&] {
    auto module = state.modules.find(handle);
    if (!module) return CUDA_ERROR_INVALID_HANDLE;
    for (uintptr_t function : module->functions) {
      if (state.functions.live[function]->name != name) continue;
      *found = CUfunction(function);
      return CUDA_SUCCESS;
    }
    return CUDA_ERROR_NOT_FOUND;
  });
}

CUresult cuFuncSetAttribute(CUfunction handle, CUfunction_attribute attribute, int value) {
  return call(__func__, in_context, [&] {
    auto function = state.functions.find(handle);
    if (!function) return CUDA_ERROR_INVALID_HANDLE;
    if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES || value < 0 ||
        value + function->static_shared > max_shared_bytes) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    function->max_dynamic_shared = value;
    return CUDA_SUCCESS;
  });
}
