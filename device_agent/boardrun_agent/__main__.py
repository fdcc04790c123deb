from boardrun_agent.main import main

main()
