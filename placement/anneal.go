package placement

func (s *search) anneal(int64) {}
