package cudriver

import (
	"structs"
	"unsafe"
)

const (
	captureThreadLocal = 1
	captureActive      = 1
)

// BeginCapture makes the stream record work instead of running it. If it succeeds, one EndCapture must follow in the
// same Do. Other threads stay free to allocate.
func (s Stream) BeginCapture() error {
	s.driver.captures.RLock()
	err := s.driver.cuStreamBeginCapture.call(s.handle, captureThreadLocal)
	if err != nil {
		s.driver.captures.RUnlock()
	}
	return err
}

// EndCapture returns the recorded graph. Even when it fails, the stream is usable again.
func (s Stream) EndCapture() (Graph, error) {
	defer s.driver.captures.RUnlock()
	g := Graph{driver: s.driver}
	err := s.driver.cuStreamEndCapture.call(s.handle, uintptr(unsafe.Pointer(&g.handle)))
	return g, err
}

// BetweenCaptures runs work while no stream is being captured. It is for calls that wait for a whole device, which
// would break a capture on any thread.
func (d *Driver) BetweenCaptures(work func()) {
	d.captures.Lock()
	defer d.captures.Unlock()
	work()
}

// CapturedNodes counts the nodes recorded so far, on this stream and those forked from it.
func (s Stream) CapturedNodes() (int, error) {
	var status int32
	g := Graph{driver: s.driver}
	err := s.driver.cuStreamGetCaptureInfo.call(
		s.handle, uintptr(unsafe.Pointer(&status)), 0, uintptr(unsafe.Pointer(&g.handle)), 0, 0)
	if err != nil || status != captureActive {
		return 0, err
	}
	count, err := g.countNodes()
	return int(count), err
}

// Graph is recorded work. It is not safe for concurrent use.
type Graph struct {
	driver *Driver
	handle uintptr
}

// Node is a CUgraphNode, valid as long as its graph.
type Node uintptr

// NodeType is a CUgraphNodeType.
type NodeType int32

// The node types that callers tell apart.
const (
	NodeKernel NodeType = 0
	NodeCopy   NodeType = 1
	NodeFill   NodeType = 2
	NodeAlloc  NodeType = 10
	NodeFree   NodeType = 11
)

// Destroy releases the graph, but not its executables. It does nothing to the zero Graph.
func (g Graph) Destroy() error {
	if g.handle == 0 {
		return nil
	}
	return g.driver.cuGraphDestroy.call(g.handle)
}

func (g Graph) countNodes() (count uint64, err error) {
	err = g.driver.cuGraphGetNodes.call(g.handle, 0, uintptr(unsafe.Pointer(&count)))
	return count, err
}

// Nodes returns the nodes in the order of their recording.
func (g Graph) Nodes() ([]Node, error) {
	count, err := g.countNodes()
	if err != nil || count == 0 {
		return nil, err
	}
	nodes := make([]Node, count)
	err = g.driver.cuGraphGetNodes.call(g.handle, uintptr(unsafe.Pointer(&nodes[0])), uintptr(unsafe.Pointer(&count)))
	if err != nil {
		return nil, err
	}
	return nodes, nil
}

// NodeType says what a node of the graph does.
func (g Graph) NodeType(node Node) (NodeType, error) {
	var kind NodeType
	err := g.driver.cuGraphNodeGetType.call(uintptr(node), uintptr(unsafe.Pointer(&kind)))
	return kind, err
}

// Instantiate makes the graph launchable.
func (g Graph) Instantiate() (GraphExec, error) {
	e := GraphExec{driver: g.driver}
	err := g.driver.cuGraphInstantiateWithFlags.call(uintptr(unsafe.Pointer(&e.handle)), g.handle, 0)
	return e, err
}

// GraphExec is an instantiated graph. It is not safe for concurrent use.
type GraphExec struct {
	driver *Driver
	handle uintptr
}

// Destroy releases the executable, even one in flight. It does nothing to the zero GraphExec.
func (e GraphExec) Destroy() error {
	if e.handle == 0 {
		return nil
	}
	return e.driver.cuGraphExecDestroy.call(e.handle)
}

// Upload does ahead of time the set-up that would slow the first launch.
func (e GraphExec) Upload(stream Stream) error {
	return e.driver.cuGraphUpload.call(e.handle, stream.handle)
}

// Launch queues the executable. It does not allocate.
func (e GraphExec) Launch(stream Stream) error {
	return e.driver.cuGraphLaunch.callNoAlloc(e.handle, stream.handle)
}

// UpdateInfo is CUgraphExecUpdateResultInfo.
type UpdateInfo struct {
	_             structs.HostLayout
	Result        int32
	ErrorNode     Node
	ErrorFromNode Node
}

const updateError = 1

// Update gives the executable the graph's parameters. It has worked only if the error is nil and the result zero.
func (e GraphExec) Update(graph Graph) (UpdateInfo, error) {
	info := UpdateInfo{Result: updateError} // A driver that fails early writes nothing.
	err := e.driver.cuGraphExecUpdate.call(e.handle, graph.handle, uintptr(unsafe.Pointer(&info)))
	return info, err
}
