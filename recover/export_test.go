package recover

// BeforeStep returns the config with a hook that runs before each file operation.
func (c Config) BeforeStep(hook func(name string) error) Config {
	c.beforeStep = hook
	return c
}
