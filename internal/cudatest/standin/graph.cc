// Capture, instantiation and update. Every graph is a chain.
#include "driver.h"

using namespace standin;

constexpr int index_bits = 24;

CUgraphNode standin::node_handle(uintptr_t graph, size_t index) { return CUgraphNode(graph << index_bits | index); }

CUresult cuStreamBeginCapture(CUstream handle, CUstreamCaptureMode mode) {
  return call(__func__, in_context, [&] {
    auto stream = state.streams.find(handle);
    if (!stream) return CUDA_ERROR_INVALID_HANDLE;
    if (stream->capture != CU_STREAM_CAPTURE_STATUS_NONE) return CUDA_ERROR_ILLEGAL_STATE;
    if (mode != CU_STREAM_CAPTURE_MODE_THREAD_LOCAL) return complain(CUDA_ERROR_NOT_SUPPORTED, "mode %d is not modelled", mode);
    stream->capture = CU_STREAM_CAPTURE_STATUS_ACTIVE;
    stream->capturer = pthread_self();
    stream->graph = new_handle();
    return CUDA_SUCCESS;
  });
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph* graph) {
  *graph = nullptr;
  CUresult result = call(__func__, in_context | releases, [&] {
    auto stream = state.streams.find(handle);
    if (!stream) return CUDA_ERROR_INVALID_HANDLE;
    if (stream->capture == CU_STREAM_CAPTURE_STATUS_NONE) return CUDA_ERROR_ILLEGAL_STATE;
    if (stream->capturer != pthread_self()) return CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD;
    bool valid = std::exchange(stream->capture, CU_STREAM_CAPTURE_STATUS_NONE) == CU_STREAM_CAPTURE_STATUS_ACTIVE;
    auto chain = std::make_shared<Chain>(std::exchange(stream->captured, {}));
    return valid ? state.graphs.add(graph, {stream->context, chain}, stream->graph) : CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
  });
  if (result && *graph) {  // An injected failure ends the capture, but yields nothing.
    std::lock_guard lock(state.mutex);
    state.graphs.remove(std::exchange(*graph, nullptr));
  }
  return result;
}

extern "C" CUresult cuStreamGetCaptureInfo_v2(CUstream handle, CUstreamCaptureStatus* status, cuuint64_t*, CUgraph*,
                                              const CUgraphNode** last, size_t* count) {
  return call(__func__, in_context, [&] {
    auto stream = state.streams.find(handle);
    if (!stream) return CUDA_ERROR_INVALID_HANDLE;
    *status = stream->capture;
    if (*status != CU_STREAM_CAPTURE_STATUS_ACTIVE) return CUDA_SUCCESS;
    stream->last_node = node_handle(stream->graph, stream->captured.size() - 1);
    *last = &stream->last_node;
    *count = !stream->captured.empty();
    return CUDA_SUCCESS;
  });
}

CUresult cuGraphGetNodes(CUgraph handle, CUgraphNode* nodes, size_t* count) {
  return call(__func__, anywhere, [&] {
    auto graph = state.graphs.find(handle);
    if (!graph) return CUDA_ERROR_INVALID_VALUE;
    *count = nodes ? std::min(*count, graph->chain->size()) : graph->chain->size();
    for (size_t index = 0; nodes && index < *count; index++) nodes[index] = node_handle(uintptr_t(handle), index);
    return CUDA_SUCCESS;
  });
}

CUresult cuGraphNodeGetType(CUgraphNode node, CUgraphNodeType* type) {
  return call(__func__, anywhere, [&] {
    auto graph = state.graphs.find(CUgraph(uintptr_t(node) >> index_bits));
    if (!graph) return CUDA_ERROR_INVALID_VALUE;
    *type = graph->chain->at(uintptr_t(node) % (1 << index_bits)).type;
    return CUDA_SUCCESS;
  });
}

CUresult cuGraphDestroy(CUgraph graph) {
  return call(__func__, releases, [&] { return state.graphs.remove(graph); });
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  return call(__func__, releases, [&] { return state.executables.remove(executable); });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph handle, unsigned long long flags) {
  return call(__func__, in_context, [&] {
    auto graph = state.graphs.find(handle);
    return graph && flags == 0 ? state.executables.add(executable, *graph) : CUDA_ERROR_INVALID_VALUE;
  });
}

static CUresult queue_executable(const char* name, CUgraphExec handle, CUstream stream_handle, bool launch) {
  return call(name, in_context, [&] {
    auto executable = state.executables.find(handle);
    auto stream = state.streams.find(stream_handle);
    if (!executable || !stream || executable->context != stream->context) return CUDA_ERROR_INVALID_VALUE;
    if (stream->capture != CU_STREAM_CAPTURE_STATUS_NONE) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    if (!launch) return CUDA_SUCCESS;
    // The chain is shared, not the executable: a later update leaves this launch as it was.
    stream->queue.push_back([chain = executable->chain] {
      for (const Work& work : *chain) {
        if (CUresult fault = work.run()) return fault;
      }
      return CUDA_SUCCESS;
    });
    return CUDA_SUCCESS;
  });
}

CUresult cuGraphUpload(CUgraphExec executable, CUstream stream) { return queue_executable(__func__, executable, stream, false); }

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) { return queue_executable(__func__, executable, stream, true); }

static Settings::Update compare(const Chain& old, const Chain& fresh) {
  constexpr CUresult refused = CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE;
  if (old.size() != fresh.size()) return {refused, CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED, -1, -1};
  for (int node = 0; node < int(old.size()); node++) {
    if (old[node].type != fresh[node].type) return {refused, CU_GRAPH_EXEC_UPDATE_ERROR_NODE_TYPE_CHANGED, node, -1};
    if (old[node].operands != fresh[node].operands) return {refused, CU_GRAPH_EXEC_UPDATE_ERROR_PARAMETERS_CHANGED, node, -1};
  }
  return {CUDA_SUCCESS, CU_GRAPH_EXEC_UPDATE_SUCCESS, -1, -1};
}

CUresult cuGraphExecUpdate(CUgraphExec executable_handle, CUgraph handle, CUgraphExecUpdateResultInfo* info) {
  return call(__func__, in_context, [&] {
    auto executable = state.executables.find(executable_handle);
    auto graph = state.graphs.find(handle);
    if (!executable || !graph) return CUDA_ERROR_INVALID_VALUE;
    Settings::Update verdict = compare(*executable->chain, *graph->chain);
    if (auto& injected = state.settings.updates; !injected.empty()) {
      verdict = injected.front();
      injected.pop_front();
    }
    auto node = [&](int index) { return index < 0 ? nullptr : node_handle(uintptr_t(handle), index); };
    *info = {CUgraphExecUpdateResult(verdict.result), node(verdict.node), node(verdict.from_node)};
    if (!verdict.code && !verdict.result) executable->chain = graph->chain;
    return verdict.code;
  });
}
